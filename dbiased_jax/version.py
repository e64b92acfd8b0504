"""The release, known also in a checkout that was never installed."""

VERSION = "0.2.0"
