/** The collector's API. Addresses are relative to the page, and reads stay within the opened file. */
import createClient from "openapi-fetch";
import { currentRoute } from "../route";
import type { paths } from "./schema";

const baseUrl = new URL(".", location.href).href;
const api = createClient<paths>({ baseUrl });

/** The collector wants a token. */
export class SignedOut extends Error {}

/** The collector itself gave no answer. */
export class Unreachable extends Error {}

async function answer<T>(call: Promise<{ data?: T; error?: unknown; response: Response }>) {
  const { data, error, response } = await call.catch(() => {
    throw new Unreachable("The collector cannot be reached.");
  });
  if (response.ok) return data as T;
  const detail = (error as { detail?: unknown } | undefined)?.detail;
  if (typeof detail === "string") {
    throw response.status === 401 ? new SignedOut(detail) : new Error(detail);
  }
  // A proxy in front of it makes these up.
  const Failure = response.status > 500 ? Unreachable : response.status === 401 ? SignedOut : Error;
  throw new Failure(`The collector answered ${response.status}.`);
}

const inFile = <Q extends object>(query: Q) => ({ file: currentRoute().query.file, ...query });

type QueryOf<P extends keyof paths> = paths[P] extends { get: { parameters: { query?: infer Q } } }
  ? NonNullable<Q>
  : never;

export type PlotQuery = QueryOf<"/api/search/plot">;

export const readReport = () =>
  answer(api.GET("/api/report", { params: { query: inFile({ limit: 0 }) } }));

export const readHost = (name: string) =>
  answer(api.GET("/api/hosts/{name}", { params: { path: { name }, query: inFile({}) } }));

export const readFacets = () => answer(api.GET("/api/facets", { params: { query: inFile({}) } }));

export const readSearch = (query: QueryOf<"/api/search">) =>
  answer(api.GET("/api/search", { params: { query: inFile(query) } }));

export const readPlot = (query: PlotQuery) =>
  answer(api.GET("/api/search/plot", { params: { query: inFile(query) } }));

export const readServices = (query: QueryOf<"/api/services">) =>
  answer(api.GET("/api/services", { params: { query: inFile(query) } }));

export const readCalls = (query: QueryOf<"/api/services/calls">) =>
  answer(api.GET("/api/services/calls", { params: { query: inFile(query) } }));

export const locate = (text: string) =>
  answer(api.GET("/api/locate", { params: { query: inFile({ text }) } }));

/** `_spans` is how many the trace has, so that it is searched again when it grows. */
export const findInTrace = (trace_id: string, word: string[], _spans: number) =>
  answer(
    api.GET("/api/traces/{trace_id}/find", {
      params: { path: { trace_id }, query: inFile({ word }) },
    }),
  );

export const readTrace = (trace_id: string) =>
  answer(api.GET("/api/traces/{trace_id}", { params: { path: { trace_id }, query: inFile({}) } }));

export const readSpan = (trace_id: string, span_id: string) =>
  answer(
    api.GET("/api/traces/{trace_id}/spans/{span_id}", {
      params: { path: { trace_id, span_id }, query: inFile({}) },
    }),
  );

export const readCone = (trace_id: string, event: string, _spans: number) =>
  answer(
    api.GET("/api/traces/{trace_id}/cone", {
      params: { path: { trace_id }, query: inFile({ event }) },
    }),
  );

export const readOrdering = (trace_id: string, a: string, b: string) =>
  answer(
    api.GET("/api/traces/{trace_id}/order", {
      params: { path: { trace_id }, query: inFile({ a, b }) },
    }),
  );

export const readOrder = (a: string, b: string) =>
  answer(api.GET("/api/order", { params: { query: inFile({ a, b }) } }));

export const readFindings = (offset: number, limit: number, filter: Record<string, unknown>) =>
  answer(api.GET("/api/findings", { params: { query: inFile({ offset, limit, ...filter }) } }));

export const readAlerts = () => answer(api.GET("/api/alerts"));

export function otlpAddress(traceId: string, corrected: boolean): string {
  const { file } = inFile({});
  const query = new URLSearchParams({ corrected: String(corrected), ...(file && { file }) });
  return `${baseUrl}api/traces/${traceId}/otlp?${query}`;
}

export const sendFile = (file: File) =>
  answer(
    api.POST("/api/files", {
      params: { query: { name: file.name } },
      headers: { "content-type": "application/octet-stream" },
      body: "",
      bodySerializer: () => file,
    }),
  );

export const readSession = () => answer(api.GET("/api/session"));
export const signIn = (token: string) => answer(api.POST("/api/session", { body: { token } }));
export const signOut = () => answer(api.DELETE("/api/session"));
