import { Heading } from "../parts/Heading";
import { Panel } from "../parts/Panel";

export function Welcome({ needsToken }: { needsToken: boolean }) {
  const endpoint = new URL(".", location.href).href.replace(/\/$/, "");
  return (
    <>
      <Heading title="Waiting for the first span" tone="plain">
        Hosts appear here as soon as they send one.
      </Heading>
      <Panel title="Add two lines to a Python app" hint="FastAPI, Starlette or any ASGI app.">
        <pre>{"import causaltrace\n\napp = causaltrace.instrument(app)"}</pre>
      </Panel>
      <Panel
        title="Point it at this collector"
        hint="This alone is enough for an app that already has OpenTelemetry, in any language."
      >
        <pre>
          {`export OTEL_EXPORTER_OTLP_ENDPOINT=${endpoint}\nexport OTEL_EXPORTER_OTLP_PROTOCOL=http/protobuf`}
          {needsToken && '\nexport OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20$TOKEN"'}
        </pre>
        {needsToken && (
          <p class="body">
            This collector needs a token. Set <code>TOKEN</code> to its{" "}
            <code>CAUSALTRACE_WRITE_TOKEN</code> or its <code>CAUSALTRACE_TOKEN</code> first.
          </p>
        )}
      </Panel>
      <Panel title="Or look at traces you already have">
        <p class="body">Drop an OTLP, Jaeger, Zipkin or Tempo file anywhere on this page.</p>
      </Panel>
    </>
  );
}
