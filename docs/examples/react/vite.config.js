// midturn is linked from this repository, and must find the app's own React.
export default { resolve: { dedupe: ["react"] } };
