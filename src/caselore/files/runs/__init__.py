"""Agents' runs, as their logs record them: chat messages, traces and the transcripts of coding agents."""
