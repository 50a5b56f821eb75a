"""cellxgene, run in this process with the dataset's layers and the panel added."""
