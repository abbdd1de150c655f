"""Files: finding and probing stereo containers, encoding in segments, and putting the result together."""
