"""Reinforcement learning trees."""
