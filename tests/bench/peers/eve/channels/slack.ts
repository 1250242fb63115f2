import { slackChannel } from "eve/channels/slack";
import { world } from "../lib/model.ts";

export default slackChannel({ api: { apiBaseUrl: `${world}/api/` } });
