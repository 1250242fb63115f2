// What Threadline's ingress does, in Bolt: verify the signature, send one SQS message, answer 200.

import { Agent, request } from "node:http";
import { SendMessageCommand, SQSClient } from "@aws-sdk/client-sqs";
import { App, AwsLambdaReceiver } from "@slack/bolt";

function setting(name: string): string {
  const value = process.env[name];
  if (value === undefined) throw new Error(`${name} is not set`);
  return value;
}

const sqs = new SQSClient({ md5: false });
const receiver = new AwsLambdaReceiver({ signingSecret: setting("SLACK_SIGNING_SECRET") });
// With its own ids given, Bolt never calls auth.test.
const app = new App({
  receiver,
  token: "xoxb-unused",
  botId: "B0BENCH",
  botUserId: "U0BOT",
  tokenVerificationEnabled: false,
  clientOptions: { slackApiUrl: `${setting("AWS_ENDPOINT_URL")}/api/` },
});

app.event("app_mention", async ({ event, body }): Promise<void> => {
  await sqs.send(
    new SendMessageCommand({
      QueueUrl: setting("TURNS_QUEUE_URL"),
      MessageBody: JSON.stringify(body),
      MessageGroupId: `${event.channel}:${event.thread_ts ?? event.ts}`,
      MessageDeduplicationId: body.event_id,
    }),
  );
});

// The least that a Lambda runtime client can do. AWS's own is larger, and fetch() would load undici.
const agent = new Agent({ keepAlive: true });

function runtimeApi(path: string, body?: string): Promise<{ id: string; text: string }> {
  const url = `http://${setting("AWS_LAMBDA_RUNTIME_API")}/2018-06-01/runtime/invocation/${path}`;
  return new Promise((resolve, reject) => {
    const call = request(url, { agent, method: body === undefined ? "GET" : "POST" }, (response) => {
      let text = "";
      response.setEncoding("utf8");
      response.on("data", (chunk: string) => (text += chunk));
      response.on("end", () => resolve({ id: String(response.headers["lambda-runtime-aws-request-id"]), text }));
    });
    call.on("error", reject).end(body);
  });
}

async function serve(): Promise<never> {
  const handler = receiver.toHandler();
  for (;;) {
    const { id, text } = await runtimeApi("next");
    const answer = await handler(JSON.parse(text), {});
    await runtimeApi(`${id}/response`, JSON.stringify(answer));
  }
}

void serve();
