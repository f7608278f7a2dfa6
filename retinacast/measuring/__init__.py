"""The optic disc and cup of a photograph, measured with weights that ship in the package."""
