"""Ids, trees, packs and the database: what a store holds, and how it reaches the disk."""
