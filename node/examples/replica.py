"""Keeps a copy of some balances in a file, from a group's events. Usage: replica.py FILE URL..."""

import itertools, json, sys, time
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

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
        # A position holds only in the group that gave it.
        if not state["position"]:
            urlopen(f"{member}/ready", timeout=30)
            state["group_id"] = json.load(urlopen(f"{member}/status", timeout=30))["group_id"]
        place = f"after={state['position']}&group_id={state['group_id']}"
        for line in urlopen(f"{member}/events?{place}", timeout=30):
            event = json.loads(line)
            if event["type"] == "snapshot" and event["position"] > state["position"]:
                sys.exit(f"{member} no longer has the messages after position {state['position']}")
            if event["type"] == "deliver" and "position" in event:
                apply(event.get("data", ""))
                state["position"] = event["position"]
                # The position is saved with the state, so that no message counts twice or not at all.
                file.with_suffix(".new").write_text(json.dumps(state))
                file.with_suffix(".new").replace(file)
    except HTTPError as refusal:
        if refusal.code != 503:
            sys.exit(f"{member}: {json.load(refusal)['error']}")
    except (OSError, HTTPException, ValueError):
        pass  # That member is down, so try the next.
    time.sleep(0.2)
