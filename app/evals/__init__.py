"""Evaluations: cases, contenders, scores and their statistics."""
