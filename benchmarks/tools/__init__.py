"""The tools under test, behind one interface."""
