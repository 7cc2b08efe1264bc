"""Workspaces that are reached only through pipes: in a container, or in the cloud."""
