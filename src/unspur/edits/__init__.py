"""Edits of pictures, shared by the experiments, the repairs and CBDebug. Pictures in and out."""
