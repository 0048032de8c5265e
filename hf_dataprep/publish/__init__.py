"""Reports, cards and the Hub.

    a job ──reports──▶ its report ──privacy──▶ report.json ──cards, plots──▶ README.md
    a folder ──contents──▶ what to send ──credentials──▶ ──merging──▶ what it replaces ──upload──▶ commits

`push` runs the second line. People's edits to a card are kept by `io/card_edits.py`, since saving needs that too.
"""
