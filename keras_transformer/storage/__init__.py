"""What is kept on disk: model folders, SavedModels, and other tools' formats."""
