"""The [[sources]] sections of the config: raw CRM topics that the consumer reads."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from oppscore.base import Section

Format = Literal["events", "salesforce", "dynamics", "hubspot", "debezium", "rows"]
TimeUnit = Literal["days", "s", "ms", "us", "ns"]


class SchemaRegistry(Section):
    """Where the schemas of Avro messages are kept."""

    url: str = Field(pattern=r"^https?://[^@\s]+$", description="Its address, with no password.")
    credentials_file: Path | None = Field(None, description="A file that holds `user:password`.")
    ca_file: Path | None = Field(None, description="The certificate authority to trust.")
    retries: int = Field(6, ge=0, le=100, description="Further tries before the scorer stops.")


class Source(Section):
    topic: str = Field(description="The Kafka topic that holds the raw messages.")
    format: Format
    schema_registry: SchemaRegistry | None = Field(None, description="Needed for Avro.")
    # The rest is for `debezium` and `rows`, whose messages don't always describe themselves.
    entity: str | None = Field(None, description="The table that every message belongs to.")
    partial: bool = Field(False, description="`rows` that hold only the fields that changed.")
    decimals: Literal["precise", "string"] = Field(
        "precise", description="Debezium's decimal.handling.mode, for JSON without a schema."
    )
    scales: dict[str, Annotated[int, Field(ge=-30, le=60)]] = Field(
        {}, description="The digits after the point, for each base64 decimal without a schema."
    )
    time_units: dict[str, TimeUnit] = Field(
        {}, description="The unit of each date that is written as a number since 1970."
    )
