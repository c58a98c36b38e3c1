site_name: shiftsweep
site_dir: build/site
strict: true
use_directory_urls: false
hooks: [tools/site_links.py]
theme:
  name: material
  # Nothing is fetched from outside.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}
extra_css: [site.css]
extra: {generator: false}
markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: index.md
  - Tutorials:
      - From a table to a model: tutorials/table-to-model.md
      - From a laptop to a cluster: tutorials/sweep-to-cluster.md
      - Your own method: tutorials/own-method.md
  - Get a model for your data: [compare.md, tables.md, images.md, shortcuts.md, export.md]
  - Run a study: [specs.md, data.md, methods.md, search.md, selection.md, ridge-rider.md]
  - Keep a sweep going: [run-folder.md, watching.md, cluster.md, gpu.md]
  - Write code: [python.md, extending.md, architecture.md]
  - Check our figures: [results.md, reproduction.md, performance.md]
  - Reference:
      - reference/commands.md
      - reference/spec.md
      - reference/components.md
      - reference/python.md
      - reference/tables.md
