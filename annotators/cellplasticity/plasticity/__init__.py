"""Calls, Phc, verdicts, depth matching and rescoring, shared by every analysis of hybrids."""
