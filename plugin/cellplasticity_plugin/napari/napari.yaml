name: cellplasticity
display_name: Cell plasticity
categories: [Annotation, Visualization]
contributions:
  commands:
    - id: cellplasticity.reader
      title: Open an .h5ad file as cells
      python_name: cellplasticity_plugin.napari.reader:get_reader
    - id: cellplasticity.widget
      title: Phc and knockouts
      python_name: cellplasticity_plugin.napari.widget:PlasticityWidget
  readers:
    - command: cellplasticity.reader
      filename_patterns: ["*.h5ad"]
      accepts_directories: false
  widgets:
    - command: cellplasticity.widget
      display_name: Phc and knockouts
