site_name: skitr
docs_dir: ../../docs
site_dir: ../../.site
strict: true
# So that the site also opens from disk, without a server.
use_directory_urls: false

theme:
  name: readthedocs
  custom_dir: theme
  # highlight.js would come from the network, so Pygments colors the code instead.
  highlightjs: false
  navigation_depth: 2
extra_css: [manual.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences

hooks: [pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../..]
          options:
            docstring_style: numpy
            docstring_section_style: list
            extensions: [formulas.py]
            filters: ["!^_"]
            heading_level: 1
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

not_in_nav: |
  /examples/
  /reference/

nav:
  - Contents: index.md
  - Start:
      - first-analysis.md
      - data.md
  - Guides:
      - rules.md
      - tuning.md
      - evaluation.md
      - heterogeneity.md
      - subgroups.md
      - effects.md
      - uplift.md
      - incomplete-outcomes.md
      - designs.md
      - several-outcomes.md
      - stages.md
      - observational-data.md
      - budgets.md
      - large-data.md
      - generalization.md
      - plots.md
      - report.md
  - Learners:
      - decision-lists.md
      - policy-trees.md
      - residual-weighted-learning.md
      - super-learner.md
      - kernel-ridge.md
      - reinforcement-learning-trees.md
      - bart.md
  - Look up:
      - reference.md
      - methods.md
      - other-packages.md
      - limits.md
      - performance.md
      - error-rates.md
      - architecture.md
      - changelog.md
