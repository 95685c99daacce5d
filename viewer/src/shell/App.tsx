import { useErrorBoundary, useRef, useState } from "preact/hooks";
import { AlertsPage } from "../alerts/AlertsPage";
import { readReport, readSession, SignedOut, signOut } from "../api/client";
import { REFRESH_MS, type Resource, useResource } from "../api/resource";
import type { Report } from "../api/types";
import { FindingsPage } from "../findings/FindingsPage";
import { OrderPage } from "../findings/OrderPage";

import { HostPage } from "../hosts/HostPage";
import { HostsPage } from "../hosts/HostsPage";
import { Callout } from "../parts/Callout";
import { Heading } from "../parts/Heading";

import { Away, Loaded } from "../parts/Loaded";
import { type Route, useRoute } from "../route";
import { SearchPage } from "../search/SearchPage";
import { ServicesPage } from "../services/ServicesPage";
import { TracePage } from "../trace/TracePage";
import { SignIn } from "./SignIn";
import { Staleness } from "./Staleness";
import { useScrollPlace } from "./scroll";
import { TopBar } from "./TopBar";

interface PageProps {
  route: Route;
  report: Resource<Report>;
  live: boolean;
  needsToken: boolean;
}

function Page({ route, report, live, needsToken }: PageProps) {
  const { section, subject, query } = route;
  const [failure] = useErrorBoundary(reportError);
  if (failure) return <Callout tone="bad">This view could not be drawn: {String(failure)}</Callout>;
  switch (section) {
    case "search":
      return <Loaded from={report}>{(data) => <SearchPage report={data} query={query} />}</Loaded>;
    case "services":
      return (
        <Loaded from={report}>{(data) => <ServicesPage report={data} query={query} />}</Loaded>
      );
    case "traces":
      return <TracePage {...route} />;
    case "order":
      return <OrderPage {...route} />;
    case "hosts":
      return (
        <Loaded from={report}>
          {(data) =>
            subject ? (
              <HostPage name={subject} report={data} live={live} />
            ) : (
              <HostsPage report={data} live={live} needsToken={needsToken} query={query} />
            )
          }
        </Loaded>
      );
    case "findings":
      return (
        <Loaded from={report}>
          {(data) => <FindingsPage counts={data} live={live} query={query} />}
        </Loaded>
      );
    case "alerts":
      return <Loaded from={report}>{() => <AlertsPage live={live} query={query} />}</Loaded>;
    default:
      return <Heading title="There is no such view" tone="unsure" />;
  }
}

/** Everything about one source of spans: the collector's own, or a dropped file. */
function Views({ route, onSignOut }: { route: Route; onSignOut?: () => Promise<void> }) {
  const { section, subject, query } = route;
  const report = useResource(readReport, [], ({ files }) => files.length === 0 && REFRESH_MS);
  const live = report.data?.files.length === 0;

  // As after loading a page, a new view starts at the top, with the focus.
  const main = useRef<HTMLElement>(null);
  const within = section === "services" ? [query.service, query.operation] : subject;
  useScrollPlace(JSON.stringify([section, within]), () =>
    main.current?.focus({ preventScroll: true }),
  );

  // The token was withdrawn, or the session ended.
  if (report.error instanceof SignedOut) return <SignIn onSignedIn={() => location.reload()} />;
  return (
    <div class={section === "traces" ? "app filled" : "app"}>
      <TopBar route={route} report={report.data} live={live} onSignOut={onSignOut} />
      {report.error && report.loadedAt && (
        <Staleness error={report.error} loadedAt={report.loadedAt} />
      )}
      <main ref={main} tabIndex={-1}>
        <Away.Provider value={Boolean(report.error && report.data)}>
          <Page
            key={`${section}/${subject}`}
            route={route}
            report={report}
            live={live}
            needsToken={Boolean(onSignOut)}
          />
        </Away.Provider>
      </main>
    </div>
  );
}

export function App() {
  const route = useRoute();
  const session = useResource(readSession, []);
  const [signedIn, setSignedIn] = useState<boolean>();
  if (!session.data) {
    return (
      <main>
        <Loaded from={session}>{() => null}</Loaded>
      </main>
    );
  }
  const { required, signed_in } = session.data;
  if (required && !(signedIn ?? signed_in)) return <SignIn onSignedIn={() => setSignedIn(true)} />;
  const leave = () => signOut().then(() => setSignedIn(false));
  return <Views key={route.query.file} route={route} onSignOut={required ? leave : undefined} />;
}
