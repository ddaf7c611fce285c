site_name: pymc_iscl
theme: readthedocs
strict: true
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions:
  - tables
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options:
              warn_unknown_params: false
              warn_missing_types: false
            show_root_heading: true
            show_root_full_path: false
            heading_level: 3
            show_source: false
nav:
  - Getting started: index.md
  - Models:
      - energies.md
      - com-poisson.md
      - fields.md
      - questionnaires.md
      - sparse-priors.md
      - networks.md
      - point-patterns.md
      - outside-samplers.md
      - new-families.md
  - The normaliser:
      - pools.md
      - chain-pools.md
      - many-parameters.md
      - chains.md
  - Estimators:
      - estimators.md
      - contrastive.md
      - exploring.md
      - paper-study.md
  - After sampling:
      - checking.md
      - saving.md
  - Reference:
      - errors.md
      - limits.md
      - performance.md
      - api.md
      - architecture.md
