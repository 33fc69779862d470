# JoeyNMT's recipe in the race to 36 BLEU: a model of our size, set up for a short run.
# The published recipe for this size (Wu et al., 2021) has batches of 8,192 tokens, 2,000 steps of warm-up
# and dropout 0.3. Those suit a run of hours, and would only slow the peer down here.
name: multi30k
joeynmt_version: 2.3.0
model_dir: run
use_cuda: false

data:
  train: train
  dev: val
  dataset_type: plain
  src: &side
    lang: en
    level: bpe
    voc_file: pieces.txt
    tokenizer_type: sentencepiece
    tokenizer_cfg: {model_file: pieces.model}
  trg: {<<: *side, lang: de}

training:
  optimizer: adamw
  adam_betas: [0.9, 0.98]
  weight_decay: 0.01
  scheduling: warmupinversesquareroot
  learning_rate: 0.003
  learning_rate_min: 1.0e-8
  learning_rate_warmup: 400
  clip_grad_norm: 1.0
  label_smoothing: 0.1
  normalization: tokens
  batch_type: token
  batch_size: 2560  # With padding, which is about half of it.
  epochs: 100
  logging_freq: 100
  validation_freq: 700
  early_stopping_metric: bleu
  keep_best_ckpts: 1

testing:
  beam_size: 1
  batch_type: sentence
  batch_size: 64
  max_output_length: 50
  eval_metrics: [bleu]
  sacrebleu_cfg: {tokenize: 13a}

model:
  initializer: xavier_uniform
  embed_initializer: xavier_uniform
  bias_initializer: zeros
  tied_embeddings: true
  tied_softmax: true
  encoder: &stack
    type: transformer
    num_layers: 4
    num_heads: 4
    hidden_size: 128
    ff_size: 288  # As many weights as our gated network has.
    dropout: 0.1
    layer_norm: pre
    embeddings: {embedding_dim: 128, scale: true}
  decoder: {<<: *stack, num_layers: 2}
