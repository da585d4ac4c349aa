import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def pytest_addoption(parser):
    parser.addoption("--update-golden", action="store_true", help="rewrite the expected messages")
    parser.addoption("--whole-search", default="", metavar="PACK,...", help="check these in full")


# The plug-in would collect it as rules to check.
collect_ignore = ["dsl/mistakes.rule"]
