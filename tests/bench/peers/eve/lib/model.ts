import { createOpenAICompatible } from "@ai-sdk/openai-compatible";

/** The harness's own server. Nothing is called while building, when the variable is unset. */
export const world: string = process.env.BENCH_WORLD_URL ?? "http://127.0.0.1:1";

export const scripted = {
  model: createOpenAICompatible({ name: "bench", baseURL: `${world}/v1` })("scripted"),
  modelContextWindowTokens: 1_000_000,
  defaultTools: false,
} as const;
