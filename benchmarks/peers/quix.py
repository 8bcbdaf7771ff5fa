"""A Quix Streams application as its documentation has it: a stateful step, then a step that scores.

python -m benchmarks.peers.quix SERVERS PREFIX FOLDER
"""

import sys

from quixstreams import Application

from benchmarks.peers.deals import Features, merge
from benchmarks.peers.stacked import Stacked


def main(servers, prefix, folder):
    model = Stacked(folder, "xgboost")
    features = Features(model.layout)
    accounts = {}  # Cached whole, with their encoded rows, as a lookup join would.

    def encoded(row, facts):
        features.encode(memoryview(row), facts)
        return row

    def remember(event, state):
        record = state.get("record", {})
        merge(record, event)
        state.set("record", record)
        if event["entity"] == "account":
            accounts[event["id"]] = record, encoded(model.layout.defaults.copy(), record)
        return {"entity": event["entity"], "id": event["id"], "record": record}

    def score(deal):
        account, row = accounts.get(deal["record"].get("Account"), ({}, model.layout.defaults))
        probability, impacts, order = model.judge(encoded(row.copy(), deal["record"])[None])
        judgement = round(probability.item(), 4), impacts[0].round(4).tolist(), order[0].tolist()
        return features.score(deal["id"], deal["record"], account, *judgement)

    app = Application(
        broker_address=servers,
        consumer_group=prefix,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=0.5,  # With the default of 5 s, most of the wall time would be waiting.
        state_dir=f"{folder}/{prefix}",
        loglevel="WARNING",
    )
    events = app.dataframe(app.topic(f"{prefix}.changes")).apply(remember, stateful=True)
    deals = events.filter(lambda record: record["entity"] == "opportunity")
    deals.apply(score).to_topic(app.topic(f"{prefix}.scores"))
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
