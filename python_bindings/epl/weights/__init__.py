"""Starting values: from a checkpoint, or from the initialisers of a model on the meta device."""
