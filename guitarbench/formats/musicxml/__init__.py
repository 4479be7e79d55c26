"""MusicXML tablature."""
