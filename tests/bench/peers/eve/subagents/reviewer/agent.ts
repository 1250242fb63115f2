import { defineAgent } from "eve";
import { scripted } from "../../lib/model.ts";

export default defineAgent({ ...scripted, description: "Checks things." });
