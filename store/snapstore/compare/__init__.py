"""Comparisons of trees and of text. Nothing here touches a file system."""
