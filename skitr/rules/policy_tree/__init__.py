"""Shallow trees that maximize the total reward."""
