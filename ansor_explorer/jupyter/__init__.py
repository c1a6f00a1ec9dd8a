"""The two carriers for `views`: the notebook `widget`, and the Jupyter `server` for run files."""
