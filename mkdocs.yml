site_name: rllib-envs
use_directory_urls: false  # so that the site also opens from disk
theme:
  name: readthedocs
  highlightjs: false  # which would load from another host
extra_css: [site/site.css]
hooks: [docs/site/hooks.py]
exclude_docs: |
  site/hooks.py
  site/search.js
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Tutorials:
      - rllib.md
      - trainers.md
      - write-a-task.md
      - train-a-model.md
      - procurement.md
      - ci.md
  - Tasks:
      - negotiation.md
      - bargaining.md
      - sourcing.md
      - compression.md
      - webshop.md
      - replay.md
  - Guides:
      - experiments.md
      - clusters.md
      - algorithms.md
      - extending.md
      - metrics.md
      - dashboard.md
      - text.md
      - language-models.md
      - openenv.md
      - fast-path.md
  - Reference:
      - api.md
      - glossary.md
      - troubleshooting.md
      - results.md
      - architecture.md
