"""`python -m keras_transformer`."""

import sys

from keras_transformer_cli import main

sys.exit(main())
