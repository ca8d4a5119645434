"""Keeps a copy of some balances in a file, from a group's events. Usage: replica.py FILE URL..."""

import itertools, json, sys, time, urllib.request
from http.client import HTTPException
from pathlib import Path

file, members = Path(sys.argv[1]), sys.argv[2:]
state = json.loads(file.read_text()) if file.exists() else {"position": 0, "balances": {}}


def apply(text: str) -> None:
    try:
        command = json.loads(text)
        account, amount = str(command["account"]), int(command["add"])
    except (ValueError, KeyError, TypeError, OverflowError):
        return  # Every replica passes over the same messages.
    state["balances"][account] = state["balances"].get(account, 0) + amount


for member in itertools.cycle(members):
    try:
        for line in urllib.request.urlopen(f"{member}/events?after={state['position']}", timeout=30):
            event = json.loads(line)
            if event["type"] == "snapshot" and event["position"] > state["position"]:
                sys.exit(f"{member} no longer has the messages after position {state['position']}")
            if event["type"] == "deliver" and "position" in event:
                apply(event.get("data", ""))
                state["position"] = event["position"]
                # The position is saved with the state, so that no message counts twice or not at all.
                file.with_suffix(".new").write_text(json.dumps(state))
                file.with_suffix(".new").replace(file)
    except (OSError, HTTPException, ValueError):
        time.sleep(0.2)  # That member is down, so try the next.
