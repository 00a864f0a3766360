"""Holds the lines to agents and watches the providers: status, logs, autostop and the reaper."""
