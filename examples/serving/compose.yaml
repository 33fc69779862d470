# Stock TF Serving with batching, for the export in savedmodels/$MODEL_NAME:
#
#     MODEL_NAME=multi30k-en-de docker compose -f examples/serving/compose.yaml up
services:
  translator:
    image: tensorflow/serving:2.20.0
    # The image's entry point serves /models/$MODEL_NAME, and appends these flags.
    command:
      - --enable_batching
      - --batching_parameters_file=/config/batching.config
      # The export runs its batches side by side, so threads within each op only get in their way.
      - --tensorflow_intra_op_parallelism=1
    environment:
      MODEL_NAME: ${MODEL_NAME:-multi30k-en-de}
    volumes:
      - ../../savedmodels/${MODEL_NAME:-multi30k-en-de}:/models/${MODEL_NAME:-multi30k-en-de}:ro
      - ./batching.config:/config/batching.config:ro
    # The server has no authentication, so only this machine may reach it.
    ports:
      - 127.0.0.1:8500:8500 # gRPC
      - 127.0.0.1:8501:8501 # REST
    restart: unless-stopped
