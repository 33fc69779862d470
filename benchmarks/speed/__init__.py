"""Our speed against PyTorch, stock Keras and CTranslate2. Run it with `make benchmark`."""
