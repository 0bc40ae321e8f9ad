"""Messages in the shapes that providers give them."""

import hashlib
import json
from urllib.parse import quote_plus

TIME = "2026-03-01T12:00:00Z"


def s3_event(*keys, bucket="noaa-goes19", size=7, name="ObjectCreated:Put", time=TIME, tag="e"):
    records = [
        {
            "eventName": name,
            "eventTime": time,
            "s3": {
                "bucket": {"name": bucket},
                "object": {"key": quote_plus(key, "/"), "size": size, "eTag": tag},
            },
        }
        for key in keys
    ]
    return {"Records": records}


def in_sns(message):
    return {"Type": "Notification", "TopicArn": "arn:aws:sns:us-east-1:1:New", "Message": json.dumps(message)}


def stac_item(name, base, content=b"content", updated=TIME):
    digest = hashlib.sha256(content).hexdigest()
    return {
        "type": "Feature",
        "id": name,
        "properties": {"datetime": TIME, "updated": updated},
        "assets": {
            "red": {
                "href": f"{base}{name}/red.tif",
                "roles": ["data"],
                "file:size": len(content),
                "file:checksum": f"1220{digest}",
            },
            "thumbnail": {"href": f"{base}{name}/small.jpg", "roles": ["thumbnail"]},
        },
    }


def granule(name, base, content=b"content"):
    checksum = {"Algorithm": "SHA-256", "Value": hashlib.sha256(content).hexdigest()}
    return {
        "meta": {"concept-id": f"G-{name}", "revision-id": 1, "revision-date": TIME},
        "umm": {
            "RelatedUrls": [
                {"Type": "GET DATA", "URL": f"{base}{name}"},
                {"Type": "GET DATA VIA DIRECT ACCESS", "URL": f"s3://protected/{name}"},
                {"Type": "EXTENDED METADATA", "URL": f"{base}{name}.md5"},
            ],
            "DataGranule": {
                "ArchiveAndDistributionInformation": [
                    {"Name": f"{name}.md5", "SizeInBytes": 1},
                    {"Name": name, "Size": 0.1, "SizeInBytes": len(content), "Checksum": checksum},
                ]
            },
        },
    }


def knmi(name, api="https://api.example/", dataset="radar_forecast", version="2.0"):
    url = f"{api}open-data/v1/datasets/{dataset}/versions/{version}/files/{name}/url"
    return {
        "specversion": "1.0",
        "type": "nl.knmi.dataplatform.file.created.v1",
        "id": f"id-{name}",
        "time": TIME,
        "data": {"datasetName": dataset, "datasetVersion": version, "filename": name, "url": url},
    }


def eumetsat(product, api="https://api.example/", relations=("canonical", "service")):
    """`relations` are those of the help page and of the product."""
    download = f"{api}data/download/1.0.0/collections/EO%3AEUM%3ADAT%3AMSG%3ACLM/products/{product}"
    return {
        "type": "Feature",
        "properties": {"pubtime": TIME, "data_id": product},
        "links": [
            {"href": f"{api}help", "rel": relations[0], "type": "text/html"},
            {"href": download, "rel": relations[1], "type": "application/zip", "length": 111},
            {"href": f"{api}browse?format=json", "rel": "related", "type": "application/json"},
        ],
    }
