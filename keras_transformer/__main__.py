"""`python -m keras_transformer`."""

import sys

from keras_transformer_cli import main

if __name__ == "__main__":
    sys.exit(main())
