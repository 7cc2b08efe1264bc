"""The engines that run a command, behind one interface."""
