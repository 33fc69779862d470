site_name: keras_transformer
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
exclude_docs: |
  hooks.py
  __pycache__/
extra_css:
  - tables.css
hooks:
  - docs/hooks.py
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            # The constructors get their signatures from the option classes, as they are imported.
            force_inspection: true
            merge_init_into_class: true
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            separate_signature: true
            line_length: 100
            members_order: source
            heading_level: 3
            filters: ["!^_", "!^(build|get_config|from_config|compute_|on_)"]
            docstring_options:
              warnings: false
nav:
  - index.md
  - Building and training:
      - layers.md
      - backends.md
      - own-pipeline.md
      - pretrained.md
      - corpora.md
      - training.md
      - recipes.md
      - evaluating.md
  - Translating and serving:
      - translating.md
      - real-text.md
      - documents.md
      - serving.md
      - engines.md
      - speed.md
  - Reference:
      - design.md
      - options.md
      - api.md
