site_name: cellplasticity
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - Start: index.md
  - tutorial.md
  - results.md
  - Guides: [preparing.md, naming.md, references.md, comparing.md, designs.md, fates.md, spatial.md, knockouts.md, curating.md, viewer.md, portal.md]
  - Details: [methods.md, inputs.md, layers.md, http.md, accuracy.md, performance.md, architecture.md]
  - Reference: [reference/python.md, reference/commands.md, reference/routes.md]
