"""Decodes video packets in hardware or software, and wraps the decoded frames."""
