import { defineTool } from "eve/tools";
import { z } from "zod";
import { world } from "../lib/model.ts";

export default defineTool({
  description: "Look a key up.",
  inputSchema: z.object({ key: z.string() }),
  async execute(input: { key: string }): Promise<string> {
    const response = await fetch(`${world}/tools/lookup`, {
      method: "POST",
      headers: { "content-type": "application/json" },
      body: JSON.stringify(input),
    });
    return await response.text();
  },
});
