"""The public function behind each command that spans packages."""
