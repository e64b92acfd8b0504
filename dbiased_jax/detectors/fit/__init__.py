"""Small heads on frozen networks, fitted to the boxes of one set. `../fitted.py` is the detector."""
