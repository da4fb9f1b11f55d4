import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.EnvironmentSettings;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.table.api.TableResult;

/**
 * Runs a SQL script on a Flink in this process, and prints each INSERT's seconds: SCRIPT [OPTION=VALUE...].
 * The statement `set OPTION=VALUE` changes an option for the later statements.
 */
public class FlinkRun {
    private static final List<String> ADDRESSES = List.of("rest.bind-address", "rest.address",
            "jobmanager.bind-host", "jobmanager.rpc.address", "taskmanager.bind-host", "taskmanager.host");

    public static void main(String[] args) {
        // Flink's threads would keep the process alive.
        try {
            run(args);
            System.exit(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            Throwable cause = failure;
            while (cause.getCause() != null) cause = cause.getCause();
            System.err.println("Root cause: " + cause);
            System.exit(1);
        }
    }

    private static void run(String[] args) throws Exception {
        Configuration options = new Configuration();
        for (String name : ADDRESSES) options.setString(name, "127.0.0.1");
        for (String option : List.of(args).subList(1, args.length)) {
            String[] parts = option.split("=", 2);
            options.setString(parts[0], parts[1]);
        }
        TableEnvironment tables =
                TableEnvironment.create(EnvironmentSettings.newInstance().withConfiguration(options).build());
        for (String statement : Files.readString(Path.of(args[0])).split(";\\s*\n")) {
            if (statement.isBlank()) continue;
            if (statement.startsWith("set ")) {
                String[] parts = statement.substring("set ".length()).split("=", 2);
                tables.getConfig().set(parts[0], parts[1]);
                continue;
            }
            TableResult result = tables.executeSql(statement);
            if (result.getJobClient().isPresent()) {
                long milliseconds = result.getJobClient().get().getJobExecutionResult().get().getNetRuntime();
                System.out.println("job seconds: " + milliseconds / 1000.0);
            }
        }
    }
}
