apiVersion: v2
name: tensorkeep
description: A storage service for model checkpoints
version: 0.1.0
appVersion: 0.1.0
