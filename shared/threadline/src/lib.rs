//! A durable AI agent in Slack, on AWS Lambda.
