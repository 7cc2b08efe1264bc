"""Records a project's folder, and reads and compares stored trees."""
