site_name: keras_mixcal
site_description: Train Keras classifiers whose confidence can be trusted.
exclude_docs: "*.py"
use_directory_urls: false # so that the built pages open from a disk

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.tabs]

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # As on GitHub, so that one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            extensions: [docs/public_names.py]
            filters: public
            merge_init_into_class: true
            separate_signature: true
            show_root_heading: true
            show_source: false
            docstring_section_style: list

nav:
  - Guide:
      - Getting started: index.md
      - guide/photos.md
      - guide/texts.md
      - guide/vectors.md
      - guide/loop.md
      - guide/how-it-works.md
      - guide/own-data.md
      - guide/choosing.md
      - guide/own-model.md
      - guide/runs.md
      - guide/python.md
      - guide/calibration.md
      - guide/prediction-files.md
      - guide/report.md
      - guide/evaluating.md
      - guide/robustness.md
      - guide/deciding.md
      - guide/shipping.md
      - guide/trust.md
      - guide/studies.md
      - guide/scaling.md
  - Reference:
      - reference/cli.md
      - reference/data.md
      - reference/scores.md
      - reference/models.md
      - reference/heads.md
      - reference/calibration.md
      - reference/report.md
      - reference/answers.md
      - reference/labels.md
      - reference/exports.md
      - reference/robustness.md
      - reference/methods.md
      - reference/formats.md
      - reference/compatibility.md
      - Python API:
          - reference/api/runs.md
          - reference/api/training.md
          - reference/api/serving.md
          - reference/api/calibration.md
          - reference/api/layers.md
          - reference/api/metrics.md
          - reference/api/data.md
          - reference/api/robustness.md
          - reference/api/reporting.md
          - reference/api/experiments.md
          - reference/api/errors.md
  - Results:
      - results/where-mixing-pays.md
      - results/transfer.md
      - results/texts-and-tables.md
      - results/loop.md
      - results/verdicts.md
      - results/shift.md
      - results/paper-results.md
      - results/tuning.md
      - results/robustness-results.md
      - results/papers.md
      - results/speed.md
      - results/benchmarks.md
  - Development:
      - architecture.md
      - contributing.md
