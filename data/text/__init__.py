"""Descriptions and keywords as tokens, and tokens as sentences again."""
